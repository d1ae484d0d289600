"""The query `audience`: the users for whom a pipeline scores an item highest.

It asks for a page of users, and then for their scores. So it never holds the lock for long, and the
front of several shards never holds everyone's ratings.
"""

import heapq
from collections.abc import Callable
from typing import Any

from streamrec import query
from streamrec.deadlines import check_deadline
from streamrec.query.request import Request
from streamrec.results import Audience, Users

USERS_AT_ONCE = 8192


def audience(request: Request, ask: Callable[[Request], Any]) -> Audience:
    best: Audience | None = None
    page = Users([""], more=True)
    while page.more:
        check_deadline()
        page = ask(Request(query.USERS, {"start_after": page.users[-1], "n": USERS_AT_ONCE}))
        part: Audience = ask(Request(query.AUDIENCE_AMONG, request.values | {"users": page.users}))
        found = [*(best.users if best else ()), *part.users]
        part.users = heapq.nsmallest(request["n"], found, lambda each: (-each.score, each.user))
        best = part
    assert best
    return best
