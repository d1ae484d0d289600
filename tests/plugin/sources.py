"""The source of the plugins that tests install."""

from pathlib import Path

OVERLAP = '''
import numpy as np
from pydantic import Field
from streamrec.plugin import COUNT, Similarity, hookimpl

class Overlap(Similarity):
    """Shared raters."""

    name = "overlap"
    statistics = (COUNT,)
    times: float = 1.0

    def score(self, pairs):
        return pairs[COUNT] * self.times

@hookimpl
def streamrec_similarities():
    return [Overlap]
'''
UNRULY = Path(__file__).with_name("unruly.py").read_text()
