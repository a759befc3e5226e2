"""The two kinds of worker behind a verdict: the oracle, which runs the reference, and one for each contender."""
