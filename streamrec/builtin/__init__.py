"""The default components: an ordinary plugin that ships with the core."""

from streamrec.builtin import (
    combiners,
    cooccurrence,
    history_models,
    item_models,
    metrics,
    models,
    own_items,
    ranker,
    rerankers,
    selectors,
    similarities,
)
from streamrec.plugin import Combiner, Metric, Model, Reranker, Selector, Similarity, hookimpl


@hookimpl
def streamrec_similarities() -> list[type[Similarity]]:
    return [
        similarities.Cosine,
        similarities.Pearson,
        similarities.AdjustedCosine,
        similarities.ResidualCosine,
        similarities.Jaccard,
        similarities.Nearby,
        cooccurrence.CoOccurrence,
        cooccurrence.Follows,
    ]


@hookimpl
def streamrec_selectors() -> list[type[Selector]]:
    return [selectors.TopK, selectors.Threshold, selectors.Budget, selectors.All]


@hookimpl
def streamrec_combiners() -> list[type[Combiner]]:
    return [
        combiners.WeightedAverage,
        combiners.MeanCentered,
        combiners.Baseline,
        combiners.Sum,
        combiners.RatingSum,
    ]


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [
        models.Popular,
        models.Trending,
        models.Baseline,
        item_models.BestSellers,
        item_models.Newest,
        item_models.RepeatRate,
        item_models.LikeRate,
        own_items.Frequency,
        own_items.Recency,
        own_items.Due,
        history_models.SimilarUsers,
        history_models.SimilarSequences,
        history_models.PopularityMatch,
    ]


@hookimpl
def streamrec_rerankers() -> list[type[Reranker]]:
    return [rerankers.Diversity, ranker.Ranker]


@hookimpl
def streamrec_metrics() -> list[type[Metric]]:
    return [metrics.Novelty, metrics.IntraListDiversity]
