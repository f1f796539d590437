# shellcheck shell=bash
# Follows fleet.sh. It runs the agent beside 1,000 services in seven languages, and prints its cost in each of
# $INTERVALS intervals of $SECONDS_EACH. One service in each language is busy for $BUSY_MS of every 100 ms. The
# others wake for about 1 ms in a minute, and two more start and end each second.
sources=$ROOT/benches/fleet
cc -O2 -fno-optimize-sibling-calls -o native "$sources/service.c"
go build -o go "$sources/service.go"
javac -d . "$sources/Service.java"

# Takes a language, and the arguments of its service.
service() {
    local program
    case $1 in
    native | go) program=("./$1") ;;
    python) program=(/usr/bin/python3 "$sources/service.py") ;;
    ruby) program=(ruby "$sources/service.rb") ;;
    php) program=(php "$sources/service.php") ;;
    node) program=(node "$sources/service.js") ;;
    java) program=(java -XX:-UsePerfData -cp . Service) ;;
    esac
    nice -n "${NICENESS:-0}" "${program[@]}" "${@:2}" &
}

forever=1000000000
for group in native:700 go:100 python:100 ruby:40 php:40 node:18 java:2; do
    language=${group%:*}
    service "$language" "$BUSY_MS" $((100 - BUSY_MS)) $forever
    for _ in $(seq 2 "${group#*:}"); do service "$language" 1 $((55000 + RANDOM % 10000)) $forever; done
done
while true; do
    for language in native python native go native ruby native php native node; do
        service "$language" 5 $((RANDOM % 2000)) 1
        sleep 0.5
    done
done &
sleep 10

agent
pid=$!

# The kernel sums the run time of BPF programs only while kernel.bpf_stats_enabled is set.
reading() {
    date +%s.%N
    metric self_cpu_seconds_total 'samples_total{view="on-cpu"}' 'samples_truncated_total{view="on-cpu"}' \
        'samples_lost_total{view="on-cpu"}' self_open_descriptors
    awk '/^Vm(HWM|RSS)/ { print $2 / 1024 }' "/proc/$pid/status"
    cat "/proc/$pid/fdinfo/"* 2>/dev/null |
        awk '/^prog_id/ { id = $2 } /^run_time_ns/ { ns[id] = $2 } END { for (id in ns) sum += ns[id]; print sum / 1e9 }'
    local processes=(/proc/[0-9]*)
    echo "${#processes[@]}"
}

# The first row is of the agent's start, when it reads the binaries.
{
    date +%s.%N
    for _ in $(seq "$INTERVALS"); do
        sleep "$SECONDS_EACH"
        reading | xargs
    done
} | while read -r time cpu samples truncated lost descriptors peak resident bpf processes; do
    [ -z "$cpu" ] || awk "BEGIN {
        seconds = $time - ${before[0]}; percent = 100 / seconds / $(nproc)
        printf \"%5.0f s: %.3f%% of the CPUs, %.0f MiB (peak %.0f), %d descriptors, %d processes, \",
            $time - $began, ($cpu - ${before[1]}) * percent, $resident, $peak, $descriptors, $processes
        printf \"%.1f samples a second, %d truncated, %d lost\", ($samples - ${before[2]}) / seconds, $truncated, $lost
        if ($bpf) printf \", %.3f%% in BPF\", ($bpf - ${before[3]}) * percent
        print \"\"
    }"
    began=${began:-$time} before=("$time" "${cpu:-0}" "${samples:-0}" "${bpf:-0}")
done
