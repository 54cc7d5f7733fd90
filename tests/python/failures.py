"""Tensors of known shape that fail when they are computed."""

import numpy as np

BAD_INDEX = "9999"
WHEN = ["pending", "failed"]


def failing(like, when):
    """Has the type and shape of `like`. Its failure has not been reported.

    Python cannot hold the worker, so a pending one is queued behind products that take far longer
    than a test's next calls. What the tests check holds whichever comes first.
    """
    ch = like.channel
    rows = ch.put(np.full(len(like), int(BAD_INDEX)))
    if when == "pending":
        busy = ch.put(np.zeros((768, 768), np.float32))
        for _ in range(4):
            busy = busy @ busy
        return like[rows + busy[0, 0].astype(np.int64)]
    bad = like[rows]
    (ch.put(np.zeros(2**16, np.float32)) + 1).numpy()  # commands end in order
    assert bad.residence == "failed"
    return bad
