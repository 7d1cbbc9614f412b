"""cleanlab on a character n-gram model out of fold. Usage: labels.py PAIRS.parquet RANKED.parquet"""

import sys

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from scipy.sparse import csr_array, diags_array, hstack
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

pairs = pd.read_parquet(sys.argv[1])
ngrams = HashingVectorizer(analyzer="char", ngram_range=(1, 3), n_features=2**18, binary=True, alternate_sign=False)


def features(texts: pd.Series) -> csr_array:
    ends = [text if len(text) <= 384 else text[:192] + text[-192:] for text in texts]
    return hstack([ngrams.transform(ends), csr_array(0.25 * np.log1p(texts.str.len().to_numpy())[:, None])], "csr")


# cleanlab needs classes, so the chosen reply comes first in a random half of the pairs.
labels = np.random.default_rng(0).integers(0, 2, len(pairs))
rows = diags_array(2.0 * labels - 1) @ (features(pairs["chosen"]) - features(pairs["reject"]))
model = LogisticRegression(fit_intercept=False)
odds = cross_val_predict(model, rows, labels, groups=pairs["chosen_prompt"], cv=GroupKFold(5), method="predict_proba")
order = np.argsort(get_label_quality_scores(labels, odds), kind="stable")
pd.DataFrame({"source_row": order}).to_parquet(sys.argv[2])
