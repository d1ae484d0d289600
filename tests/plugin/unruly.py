"""A plugin that misbehaves on request. Tests steer its model through files in their directory."""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamrec.plugin import Combiner, Model, Selector, Similarity, Statistic, hookimpl, one

POISON = 1.25
"""The rating that the feature cannot take."""


def spoiled(how, values):
    match how:
        case "raise":
            raise KeyError("oops")
        case "exit":
            sys.exit(4)
        case "short":
            return values[1:]
        case "infinite":
            return values + np.inf
        case "list":
            return values.tolist()
        case "print":
            print("chatter")
    return values


@dataclass(frozen=True)
class Picky:
    how: str

    def __call__(self, observed):
        values = np.array(observed.rating)
        return spoiled(self.how, values) if POISON in values else values


class Featured(Similarity):
    name = "featured"
    how: str

    def declare(self, scale):
        return (Statistic(Picky(self.how), one),)

    def score(self, pairs):
        statistic = Statistic(Picky(self.how), one)
        return pairs[statistic] / pairs.right[statistic]


class BadSimilarity(Similarity):
    name = "bad"
    how: str

    def score(self, pairs):
        return spoiled(self.how, pairs.support)


class BadSelector(Selector):
    name = "bad"
    how: str

    def select(self, candidates):
        return spoiled(self.how, candidates.support > 0)


class BadCombiner(Combiner):
    name = "bad"
    how: str

    def combine(self, neighbors):
        return spoiled(self.how, neighbors.sum(neighbors.rating))


@dataclass
class Counted:
    """Scores every item with the number of ratings fitted on, plus the user's mean in tenths."""

    size: int
    how: str = ""
    baggage: object = None

    def score(self, profile, items):
        own = profile.ratings.mean() / 10 if len(profile.items) else 0.0
        return spoiled(self.how, np.full(len(items), self.size + own))


class BadModel(Model):
    name = "bad"
    how: str

    def fit(self, data):
        return Counted(data.size, self.how)


class Steered(Model):
    """Does what the file `orders` says, and notes its processes in the folder `pids`."""

    name = "steered"
    gives = "score"

    def fit(self, data):
        _note_pid()
        for _ in data.rounds(2):
            while _orders() == "wait":
                time.sleep(0.01)
        match _orders():
            case "raise":
                raise KeyError("oops")
            case "segfault":
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                ctypes.string_at(0)
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "vanish":
                os._exit(0)
            case "print":
                print("chatter")
                os.write(1, b"raw chatter\n")
            case "lambda":
                return Counted(data.size, baggage=lambda: None)
            case "data":
                return Counted(data.size, baggage=data)
            case "nothing":
                return None
            case "slow":
                time.sleep(1)
            case "fork" | "fork and wait" as orders:
                multiprocessing.get_context("fork").Process(target=_linger).start()
                while len(list(Path("pids").iterdir())) < 2 or orders == "fork and wait":
                    time.sleep(0.01)
        return Counted(data.size)


def _orders():
    return Path("orders").read_text() if Path("orders").exists() else ""


def _note_pid():
    Path("pids").mkdir(exist_ok=True)
    Path("pids", str(os.getpid())).touch()


def _linger():
    _note_pid()
    time.sleep(120)


@hookimpl
def streamrec_similarities():
    return [Featured, BadSimilarity]


@hookimpl
def streamrec_selectors():
    return [BadSelector]


@hookimpl
def streamrec_combiners():
    return [BadCombiner]


@hookimpl
def streamrec_models():
    return [BadModel, Steered]
