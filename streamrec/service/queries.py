"""What each query asks of the engine. The docstrings are the OpenAPI document's summaries."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from streamrec.engine import Recommender
from streamrec.errors import QueryError
from streamrec.fields import parse_id
from streamrec.results import Description, Neighborhood, Plugins, Prediction, Recommendations
from streamrec.service import replies, requests
from streamrec.service.follower import Follower
from streamrec.settings import Settings
from streamrec.stream import rejected

_USERS_TO_TRY = 8
_RATINGS_TO_FIND_THEM = 2000


class Queries:
    """Each runs on a lane, and picks up the engine only then, as a recovery may replace it."""

    def __init__(self, worker: Follower, settings: Settings) -> None:
        self._worker, self._max_staleness = worker, settings.max_staleness

    @property
    def _engine(self) -> Recommender:
        return self._worker.engine

    def recommend(self, asked: requests.Recommend) -> Recommendations:
        """The best items for a user, or for a guest who likes some items."""
        if asked.user is None and asked.item is None:
            raise QueryError("parameter user is missing; for a guest, give what they like as item")
        if asked.user is not None and asked.item is not None:
            raise QueryError("give user or item, not both; to rank some items, give candidates")
        engine, reuse, options = self._engine, self._reuse(asked), asked.options()
        if asked.item is None:
            return engine.recommend(asked.user, asked.n, max_staleness=reuse, **options)
        return engine.recommend_for(asked.item, asked.n, max_staleness=reuse, **options)

    def trending(self, asked: requests.Shaped) -> Recommendations:
        """What is rated most just now."""
        return self._engine.trending(asked.n, **asked.options())

    def similar(self, asked: requests.Similar) -> Neighborhood:
        """An item's nearest items, or a user's nearest users."""
        reuse = self._reuse(asked)
        return self._engine.similar(asked.id, asked.n, max_staleness=reuse, **asked.options())

    def predict(self, asked: requests.Predict) -> Prediction:
        """The rating that a user would give an item."""
        return self._engine.predict(asked.user, asked.item, **asked.options())

    def describe(self, asked: requests.Describe) -> Description:
        """What a model has learned, as a table."""
        return self._engine.describe(
            asked.model, asked.n, item=asked.item, contains=asked.contains, at_least=asked.at_least
        )

    def history(self, asked: requests.History) -> replies.History:
        """A user's ratings, likes and behaviour."""
        ratings = self._engine.history(asked.user)
        return replies.History(parse_id(asked.user), ratings[: asked.n], len(ratings))

    def record(self, asked: requests.Lookup) -> replies.CatalogEntry:
        """An item's or a user's entry in the catalog."""
        return replies.CatalogEntry(self._engine.record(asked.id, asked.of))

    def categories(self, asked: requests.Timing) -> replies.Categories:
        """The items' categories."""
        return replies.Categories(self._engine.categories())

    def predict_many(self, asked: requests.PredictMany) -> replies.ManyPredictions:
        """A predicted rating for each user and the item beside it."""
        ratings = self._engine.predict_many(asked.users, asked.items, **asked.options())
        return replies.ManyPredictions(replies.RatingColumn(ratings.tolist()))

    def recommend_many(self, asked: requests.RecommendMany) -> replies.ManyRecommendations:
        """The best items for each of many users."""
        columns = self._engine.recommend_many(asked.users, asked.n, **asked.options())
        return replies.ManyRecommendations(replies.RecommendationColumns(**_listed(columns)))

    def similar_many(self, asked: requests.SimilarMany) -> replies.ManyNeighbors:
        """The nearest neighbours of each of many items or users."""
        columns = self._engine.similar_many(asked.ids, asked.n, **asked.options())
        return replies.ManyNeighbors(replies.NeighborColumns(**_listed(columns)))

    def plugins(self, asked: requests.Asked) -> Plugins:
        """The components that the worker has, and the plugins that failed to load."""
        return self._engine.plugins()

    def rejected(self, asked: requests.Latest) -> replies.Rejections:
        """The latest entries of the log that were set aside."""
        kept = [each for log in self._worker.logs for each in rejected.listed(log)]
        return replies.Rejections(sorted(kept, key=lambda each: each.time)[::-1][: asked.n])

    def overview(self, asked: requests.Survey) -> replies.Overview:
        """The configured pipelines, and some users to try them on."""
        named = {
            n: spec.model_dump(exclude_none=True) for n, spec in self._worker.pipelines.items()
        }
        some = next(self._engine.dump(_RATINGS_TO_FIND_THEM), None)
        users = list(dict.fromkeys(some.users.tolist()))[:_USERS_TO_TRY] if some else []
        return replies.Overview({"recommend": {}, "predict": {}} | named, users)

    def _reuse(self, asked: requests.Reusing) -> float:
        if asked.max_staleness is not None:
            return asked.max_staleness
        return 0.0 if asked.fresh or asked.after else self._max_staleness


def _listed(columns: Mapping[str, NDArray[Any]]) -> dict[str, list[Any]]:
    return {name: column.tolist() for name, column in columns.items()}
