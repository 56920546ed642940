"""The Redis version and the ACL that the store needs, and the check of both."""

from collections.abc import Iterable

from broker.store.redis_server import RedisServer
from edgebroker.errors import InvalidInput

MIN_VERSION = "7.0"
ACL_RULES = "~edgebroker:* +@read +@write +eval +select +wait -@dangerous +info +config|get"
# Each command that the store uses on its keys, with arguments after the key that satisfy its arity.
KEY_COMMANDS = (
    "GET",
    "SET 0",
    "DEL",
    "UNLINK",
    "HSET 0 0",
    "HDEL 0",
    "HMGET 0",
    "HGETALL",
    "HINCRBY 0 0",
    "HSCAN 0",
    "ZADD 0 0",
    "ZREM 0",
    "ZRANGEBYSCORE 0 0",
    "ZREVRANGEBYSCORE 0 0",
    "ZREVRANGEBYLEX + -",
    "XADD * 0 0",
    "XTRIM MINID 0",
    "XRANGE - +",
)
# Under Sentinel, a commit is confirmed with these.
REPLICATION_COMMANDS = ("WAIT 0 0", "INFO")
# Returns the names of the denied commands, or false before Redis 7.0, which added acl_check_cmd.
_FIND_DENIED_COMMANDS = """
if not redis.acl_check_cmd then return false end
local denied = {}
for _, command in ipairs(ARGV) do
  local words = {}
  for word in string.gmatch(command, '%S+') do words[#words + 1] = word end
  if not redis.acl_check_cmd(unpack(words)) then denied[#denied + 1] = words[1] end
end
return denied
"""


def build_permission_error(server: RedisServer, denied: str) -> InvalidInput:
    return InvalidInput(
        f"Redis at {server.description} denies this user a command or key that the broker needs ({denied}); "
        f"grant the user these ACL rules: {ACL_RULES}"
    )


async def check_version_and_acl(server: RedisServer, keys: Iterable[str]) -> None:
    """Raise InvalidInput if the server is too old, or if the user may not run a command on one of `keys`."""
    commands = [
        f"{name} {key} {arguments}"
        for key in keys
        for name, _, arguments in (command.partition(" ") for command in KEY_COMMANDS)
    ]
    commands += REPLICATION_COMMANDS if server.uses_sentinel else ()
    (denied,) = await server.ask(("EVAL", _FIND_DENIED_COMMANDS, 0, *commands))
    if denied is None:
        raise InvalidInput(f"Redis at {server.description} is older than {MIN_VERSION}; upgrade it")
    if denied:
        raise build_permission_error(server, ", ".join(dict.fromkeys(name.decode() for name in denied)))
