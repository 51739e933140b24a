"""Free text: TF-IDF of words and pairs of words, and a cross-fitted ridge regression on that.

The network reads the ridge's predictions, as it reads a category's target encoding (stacking).
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from jaxnn.tabular import cells
from jaxnn.tabular.frames import Table

FOLDS = 5
MOST_TARGETS = 20  # more, or as many classes, are projected on to this many directions
_MOST_TERMS = 2**18
_HASHES = 2**26  # for each column
_PENALTIES = 0.25, 1, 4, 16
# Thai, Lao, Myanmar, Khmer, Japanese and Chinese have no spaces, so there each sign is a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
# Python's \w lacks the combining marks, which are vowels in many scripts.
_MARKS = "".join(c for c in map(chr, range(0x300, 0xE00)) if unicodedata.category(c)[0] == "M")
_WORD = rf"(?:[^\W{_UNSPACED}]+|[{_MARKS}]+)+|[{_UNSPACED}{_EMOJI}!?]"


def is_prose(distinct: Sequence[str]) -> bool:
    """Whether strings are free text: most have several words, and words recur. Not "Order 17"."""
    sample = distinct[:: 1 + len(distinct) // 2000]
    several = sum(bool(re.search(rf"\w\W*\s\W*\w|[{_UNSPACED}]{{2}}", each)) for each in sample)
    counts = Counter(word for each in sample for word in set(re.findall(_WORD, each.lower())))
    recurring = sum(3 <= n < len(sample) and not word.isdigit() for word, n in counts.items())
    return 2 * several >= len(sample) and recurring >= 2


def term_counts(table: Table, columns: Sequence[int]) -> sparse.csr_array:
    """A bag of words and bigrams for each row, by the hashing trick, separate for each column."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    vectoriser = HashingVectorizer(
        preprocessor=str.casefold,
        token_pattern=_WORD,
        ngram_range=(1, 2),
        n_features=_HASHES,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    each = (table.values(j, as_cells=True).distinct() for j in columns)
    counts = [vectoriser.transform(map(_as_text, v.cells))[v.index] for v in each]
    return sparse.csr_array(sparse.hstack(counts, format="csr"))


def _as_text(cell: object) -> str:
    return "" if cells.is_missing(cell) else cells.tidied(cell)


class TextModel(NamedTuple):
    """One ridge regression for each fold of the rows, trained on the other folds."""

    terms: np.ndarray  # their hashes, in rising order
    frequency: np.ndarray  # each term's document frequency, then the number of rows
    weights: np.ndarray  # (folds, terms and a bias, targets)

    @classmethod
    def blank(cls, targets: int) -> Self:
        weights = np.zeros((FOLDS, 1, min(targets, MOST_TARGETS)), np.float32)
        return cls(np.zeros(0, np.int64), np.zeros(1), weights)

    def predict(self, counts: sparse.csr_array) -> np.ndarray:
        features = self._tf_idf(counts)
        return np.mean([features @ weights for weights in self.weights], 0, float)

    def learn(
        self, counts: sparse.csr_array, y: np.ndarray, weight: np.ndarray, fold: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Fit the residuals of the weights so far. Also return the out-of-fold predictions."""
        from sklearn.linear_model import ridge_regression  # slow to import

        model = self._with_terms(counts)
        features, weights = model._tf_idf(counts), model.weights.copy()
        predicted, penalties = np.zeros(y.shape), list(_PENALTIES)
        for k, own in enumerate(fold == k for k in range(FOLDS)):
            if not own.all():
                rows = features[~own]
                problem = rows, (y[~own] - rows @ weights[k]).astype(np.float32)
                options = {"sample_weight": weight[~own], "solver": "sparse_cg", "tol": 1e-3}
                tried = [
                    weights[k] + ridge_regression(*problem, p, **options).reshape(y.shape[1], -1).T
                    for p in penalties
                ]
                # The first fold's rows choose the penalty for all.
                best = np.argmin([((features[own] @ w - y[own]) ** 2).sum() for w in tried])
                weights[k], penalties = tried[best], [penalties[best]]
            predicted[own] = features[own] @ weights[k]
        return model._replace(weights=weights), predicted

    def rescaled(self, factor: np.ndarray, offset: np.ndarray) -> Self:
        """For targets that are `factor` times what they were, plus `offset`."""
        weights = self.weights * factor.astype(np.float32)
        weights[:, -1] += offset
        return self._replace(weights=weights)

    def _with_terms(self, counts: sparse.csr_array) -> Self:
        """Update the document frequencies, and add the commonest new terms that two rows hold."""
        found, rows = np.unique(counts.indices, return_counts=True)
        new = np.flatnonzero((rows > 1) & ~np.isin(found, self.terms))
        new = new[np.argsort(-rows[new], kind="stable")[: _MOST_TERMS - len(self.terms)]]
        terms = np.union1d(self.terms, found[new])
        old = np.append(np.searchsorted(terms, self.terms), -1)
        frequency = np.append(np.zeros(len(terms)), counts.shape[0])
        frequency[:-1][np.isin(terms, found)] = rows[np.isin(found, terms)]
        frequency[old] += self.frequency
        weights = np.zeros((FOLDS, len(frequency), self.weights.shape[2]), np.float32)
        weights[:, old] = self.weights
        return type(self)(terms, frequency, weights)

    def _tf_idf(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Sublinear TF-IDF with L2-normalised rows, and a last column of ones for the bias."""
        rows, size = counts.shape[0], len(self.terms)
        place = np.searchsorted(self.terms, counts.indices).astype(np.int32)
        is_known = np.append(self.terms, -1)[place] == counts.indices
        idf = 1 + np.log((1 + self.frequency[-1]) / (1 + self.frequency[place]), dtype=np.float32)
        values = (1 + np.log(counts.data)) * idf * is_known
        features = sparse.csr_array((values, place, counts.indptr.copy()), (rows, size + 1))
        features.eliminate_zeros()
        lengths = np.sqrt(features.power(2).sum(1))
        features.data /= np.repeat(lengths, np.diff(features.indptr))
        ones = np.ones(rows, np.float32), np.full(rows, size), np.arange(rows + 1)
        return features + sparse.csr_array(ones, features.shape)
