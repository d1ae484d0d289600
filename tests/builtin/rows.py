"""Small sets of ratings, written as `user,item,rating` with an optional fourth time."""

from streamrec import Recommender


def loaded(text, **settings):
    recommender = Recommender(**settings)
    for row in text.split():
        user, item, rating, *time = row.split(",")
        recommender.rate(user, item, float(rating), timestamp=int(time[0]) if time else 0)
    return recommender


def by_many(count, *ratings, prefix="fan"):
    """The same `item,rating` rows for `count` users."""
    return "".join(f" {prefix}{user},{rating} " for user in range(count) for rating in ratings)


def listed(recommender, user, n=10, **choices):
    return [found.item for found in recommender.recommend(user, n, **choices).items]


def similarities(recommender, id, **choices):
    return {found.id: found.similarity for found in recommender.similar(id, **choices).neighbors}
