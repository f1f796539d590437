// Something for a compiler to work on for a few seconds: many instances of the standard containers.
#include <algorithm>
#include <functional>
#include <map>
#include <regex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

template <int Kind> struct Entry {
    std::string key;
    int weight = Kind;
};

template <int Kind> int tally(const std::vector<std::string> &words) {
    std::map<std::string, Entry<Kind>> ordered;
    std::unordered_map<std::string, std::vector<Entry<Kind>>> grouped;
    for (const auto &word : words) {
        ordered[word].weight++;
        grouped[word.substr(0, Kind)].push_back({word, Kind});
    }
    int sum = 0;
    for (auto &group : grouped) {
        std::stable_sort(group.second.begin(), group.second.end(),
                         [](const auto &left, const auto &right) { return left.key < right.key; });
        sum += ordered[group.second.front().key].weight;
    }
    return sum;
}

template <int... Kinds>
int tally_all(const std::vector<std::string> &words, std::integer_sequence<int, Kinds...>) {
    return (tally<Kinds>(words) + ...);
}

int count(const std::vector<std::string> &words) {
    return std::regex_match(words.front(), std::regex("[a-z]+"))
               ? tally_all(words, std::make_integer_sequence<int, 6>())
               : 0;
}
