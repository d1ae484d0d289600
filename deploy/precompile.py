"""Fill numba's cache, by asking each kind of query and using each installed component."""

from typing import Any

from streamrec.builtin.pipelines import BUILT_IN
from streamrec.engine import Recommender, compile_kernels
from streamrec.errors import StreamrecError
from streamrec.log import decode
from streamrec.synthetic import generate

HISTORY = generate(ratings=3000, users=120, items=80)
USERS, ITEMS = (list(dict.fromkeys(ids.tolist())) for ids in (HISTORY.users, HISTORY.items))


def shop(**settings: Any) -> Recommender:
    recommender = Recommender(scale=(1, 5), **settings)
    recommender.apply(HISTORY)
    for number, item in enumerate(ITEMS):
        recommender.upsert_item(
            item, title=item, categories=[f"All > {number % 4}"], price=number % 12
        )
    for number, user in enumerate(USERS):
        recommender.upsert_user(user, group=str(number % 3))
    return recommender


def ask_everything(recommender: Recommender) -> None:
    user, item = USERS[0], ITEMS[0]
    for rating in (5, 1):
        recommender.recommend(user, categories="All > 1", diversity=0.5, explain=True)
        recommender.recommend(user, candidates=ITEMS[:9])
        recommender.recommend(user, by="user")
        recommender.recommend_for(ITEMS[:2])
        recommender.recommend_many(USERS)
        recommender.trending()
        recommender.predict(user, item, explain=True)
        recommender.predict_many(USERS[:50], ITEMS[:50])
        recommender.similar_many(ITEMS)
        while recommender.warm():
            pass
        recommender.rate(user, item, rating)
        recommender.rate_many(USERS[:50], ITEMS[:50], [rating] * 50)
        recommender.track(user, ITEMS[1], "view")
        recommender.track(user, ITEMS[1], "purchase", order="A1", value=9.5)
        recommender.unrate(user, item)
        recommender.recommend(
            user, filter="price < 9", boost={"price < 3": 2}, max_per={"price": 2}
        )
        recommender.recommend(user, events="purchase")
    recommender.forget(USERS[-1])
    list(recommender.dump())


def use_component(recommender: Recommender, kind: str, name: str) -> None:
    user, item, choice = USERS[0], ITEMS[0], dict[str, Any]({kind: name})
    refusals = []
    for query in (
        lambda: recommender.recommend(user, **choice),
        lambda: recommender.predict(user, item, **choice),
    ):
        try:
            query()
            recommender.rate(user, ITEMS[2], 4)
        except StreamrecError as error:
            refusals.append(error)
    # One refusal is usual, as many components only rank or only predict.
    if len(refusals) == 2:
        print(f"Left to compile on first use: {kind} {name} ({refusals[0]})")


def main() -> None:
    compile_kernels()
    decode.compile_kernels()
    # Rows that are not kept in memory have kernels of their own.
    ask_everything(shop(memory="10KB"))
    ask_everything(recommender := shop())
    plugins = recommender.plugins()
    for failure in plugins.failed:
        raise SystemExit(f"plugin {failure.plugin}: {failure.reason}")
    for component in plugins.components:
        if component.kind != "metric":  # no query names one
            use_component(recommender, component.kind, component.name)
    for pipeline in BUILT_IN.keys() - {"predict"}:
        recommender.recommend(USERS[0], pipeline=pipeline)


if __name__ == "__main__":
    main()
