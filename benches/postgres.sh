#!/bin/sh
# Records ten seconds of a new PostgreSQL server's backends under pgbench: postgres.sh STACKREEL FLAG...
# It needs root. The server listens only on a socket in a folder of its own.
set -eu
stackreel=$1
shift
programs=$(find /usr/lib/postgresql -name pgbench -printf '%h\n' | sort -V | tail -n 1)
folder=$(mktemp -d)
chown postgres "$folder"
run() {
    program=$1
    shift
    (cd / && runuser -u postgres -- "$programs/$program" "$@")
}
trap 'run pg_ctl -D "$folder/data" -s -m immediate stop; rm -rf "$folder"' EXIT

run initdb -D "$folder/data" --no-sync >/dev/null
run pg_ctl -D "$folder/data" -s -l "$folder/log" -o "-c listen_addresses= -k $folder" start
run pgbench -h "$folder" --initialize --scale 4 --quiet postgres 2>/dev/null
run pgbench -h "$folder" --client 4 --time 15 postgres >&2 &
sleep 2
backends=$(run psql -h "$folder" -At -c "select string_agg(pid::text, ',') from pg_stat_activity where application_name = 'pgbench'")
"$stackreel" record --pid "$backends" --duration 10s "$@"
wait
