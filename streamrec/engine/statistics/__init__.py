"""Co-occurrence sums between items or between users, built on request or cached and patched.

Start at `rows`. A statistic is a matrix S[a, b] = Σ left(a) · right(b) · window, summed over all
who rated both. The words used here:

    subject    what a row and a column stand for: an item or, by user, a user
    rater      what is summed over: a user or, by user, an item
    term       one rater's part of one sum; costs are counted in terms
    slab       dense rows, as an array by slot, subject and plane
    plane      one statistic of a slab; plane 0 counts the co-raters
    reach      how many steps (distinct timestamps) a window spans to either side
"""
