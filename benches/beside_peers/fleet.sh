# shellcheck shell=bash
# Starts a server that takes every request, in a network namespace that has nothing else.
ip link set lo up
# These would give all processes one service's name.
unset "${!OTEL_@}" CONTAINER_NAME
/usr/bin/python3 - >/dev/null 2>&1 <<'END' &
from http.server import BaseHTTPRequestHandler, HTTPServer
class Store(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
HTTPServer(("127.0.0.1", 4040), Store).serve_forever()
END

agent() {
    "$STACKREEL" agent --all --sample-rate "${RATE:-19}" --push 127.0.0.1:4040 --metrics-listen 127.0.0.1:9464 \
        "$@" >&2 &
}

metric() {
    local all
    all=$(curl -s --noproxy '*' 127.0.0.1:9464/metrics)
    for name; do awk -v name="stackreel_$name" '$1 == name { print $2 }' <<<"$all"; done
}
