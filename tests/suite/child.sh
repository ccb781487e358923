#!/bin/sh
# A small MCP server for the proxy's tests. It keeps each line that it gets in ./received.
reply() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
tool() { printf '{"name":"%s","inputSchema":{"type":"object"}%s}' "$1" "$2"; }

echo '{ starting up'
sleep 600 >/dev/null 2>&1 &
echo "$$ $!" >pids
while IFS= read -r line; do
    printf '%s\n' "$line" >>received
    id=${line#*\"id\":}
    id=${id%%,*}
    case $line in
    *'"initialize"'*) reply '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}' ;;
    *'"cursor"'*) reply "{\"tools\":[$(tool hang),$(tool crash),$(tool fail)],\"nextCursor\":\"2\"}" ;;
    *'"tools/list"'*) reply "{\"tools\":[$(tool write),$(tool env ',"annotations":{"readOnlyHint":true},"x-extra":1.50')],\"nextCursor\":\"2\"}" ;;
    *'"name":"write"'*) reply '{"content":[{"type":"hologram","z":12345678901234567890123}], "x-new":1.10}' ;;
    *'"name":"env"'*) reply "{\"content\":[],\"structuredContent\":{\"own\":\"$OWN_TOKEN\",\"other\":\"$OTHER_TOKEN\"}}" ;;
    *'"name":"fail"'*) printf '{"jsonrpc":"2.0","id":%s,"error":{"code":7,"message":"bad %s"}}\n' "$id" "$OWN_TOKEN" ;;
    *'"name":"crash"'*)
        echo 'out of cheese' >&2
        exit 3
        ;;
    esac
done
