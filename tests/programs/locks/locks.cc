// Contends for C++'s mutexes, while other threads idle on a condition and a future.
#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <thread>

using namespace std::chrono_literals;

namespace shop {
std::mutex plain;
std::timed_mutex timed;
std::shared_mutex shared;
} // namespace shop

static std::atomic<int> arrived;

template <class Take> static std::thread waiter(Take take) {
    return std::thread([take] {
        arrived++;
        take();
    });
}

__attribute__((noipa)) static void hold(std::thread (&waiters)[3]) {
    const std::scoped_lock all(shop::plain, shop::timed, shop::shared);
    waiters[0] = waiter([] { const std::lock_guard guard(shop::plain); });
    waiters[1] = waiter([] { const std::unique_lock guard(shop::timed, 60s); });
    waiters[2] = waiter([] { const std::shared_lock guard(shop::shared); });
    while (arrived < 3) {
        std::this_thread::sleep_for(1ms);
    }
    std::this_thread::sleep_for(400ms);
}

int main() {
    std::thread([] {
        std::mutex own;
        std::unique_lock guard(own);
        std::condition_variable().wait(guard, [] { return false; });
    }).detach();
    std::thread waiters[3];
    std::async(std::launch::async, [&] { hold(waiters); }).get();
    for (std::thread &each : waiters) {
        each.join();
    }
}
