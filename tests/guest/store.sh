#!/bin/sh
# Serves in a guest as a stand-in for Pyroscope, at http://ADDRESS/cgi-bin/store: store.sh ADDRESS
# It keeps the body of each request as /scratch/request-NUMBER, which is decoded on the host.
set -eu
mkdir -p /tmp/store/cgi-bin
cat >/tmp/store/cgi-bin/store <<'END'
#!/bin/sh
head -c "$CONTENT_LENGTH" >/tmp/store/$$ && mv /tmp/store/$$ /scratch/request-$$
printf 'Content-Type: application/proto\r\nContent-Length: 0\r\n\r\n'
END
chmod +x /tmp/store/cgi-bin/store
httpd -p "$1" -h /tmp/store
