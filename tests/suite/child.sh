#!/bin/sh
# A small MCP server for the gateway's tests. It lists the JSON in the file $1, and appends each
# line that it gets to $1.received. A tool does what its name starts with.
reply() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
notify() { printf '{"jsonrpc":"2.0","method":"notifications/%s","params":%s}\n' "$1" "$2"; }
filler() { head -c "$1" /dev/zero | tr '\0' A; }

echo '{ starting up'
filler 100000 >&2
echo >&2
sleep 600 >/dev/null 2>&1 &
echo "$$ $!" >>"$1.pids"
while IFS= read -r line; do
    printf '%s\n' "$line" >>"$1.received"
    id=${line#*\"id\":}
    id=${id%%,*}
    case $line in
    *'"initialize"'*) reply '{"protocolVersion":"2025-06-18","capabilities":{"tools":{},"resources":{}}}' ;;
    *'"resources/read"'*) reply "{\"contents\":[{\"uri\":\"x\",\"text\":\"${1##*/}\"}]}" ;;
    *'/list"'*)
        page=$(printf '%s' "$line" | sed -n 's/.*"cursor":"\([0-9]*\)".*/\1/p')
        reply "$(sed -n "${page:-1}p" "$1")"
        ;;
    *'"name":"env'*) reply "{\"content\":[],\"structuredContent\":{\"own\":\"$OWN_TOKEN\",\"other\":\"$OTHER_TOKEN\"}}" ;;
    *'"name":"fail'*) printf '{"jsonrpc":"2.0","id":%s,"error":{"code":7,"message":"bad %s"}}\n' "$id" "$OWN_TOKEN" ;;
    *'"name":"image'*) reply "{\"content\":[{\"type\":\"image\",\"mimeType\":\"image/png\",\"data\":\"$(filler 300000)\"}]}" ;;
    *'"name":"huge'*) printf '{"jsonrpc":"2.0","result":{"x":"' && filler 34000000 && printf '"},"id":%s}\n' "$id" ;;
    *'"name":"flood'*) yes '{"jsonrpc":"2.0","method":"notifications/noise"} x' ;;
    *'"name":"relist'*) notify tools/list_changed '{}' && reply '{"content":[]}' ;;
    *'"name":"crash'*) echo 'out of cheese' >&2 && exit 3 ;;
    *'"name":"hang'*) ;;
    *'"tools/call"'*) reply '{"content":[{"type":"hologram","z":12345678901234567890123}], "x-new":1.10,"_meta":{"a":1},"structuredContent":{"ran":true}}' ;;
    esac
done
