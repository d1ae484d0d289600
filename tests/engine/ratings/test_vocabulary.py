"""Ids get stable numbers, and ranks in text order."""

import numpy as np

from streamrec.engine.ratings.vocabulary import Vocabulary
from streamrec.events import Ids


def test_ids_are_numbered_once_and_ranked_in_text_order():
    names = ["b", "same-prefix-2", "é", "b", "same-prefix-10", "Ā", "ÿz", "a\0", "a", "é"]
    vocabulary = Vocabulary()
    for some in names[:5], names:
        numbers = vocabulary.add(Ids(some, np.arange(len(some), dtype=np.int32)))
        assert vocabulary.names_of(numbers) == some
    assert vocabulary.names == list(dict.fromkeys(names))
    assert vocabulary.names_of(vocabulary.ranks.argsort()) == sorted(set(names))
