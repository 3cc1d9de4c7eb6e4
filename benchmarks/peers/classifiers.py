"""fmripredict's linear classifiers and naive Bayes, from scikit-learn.

Each takes all the rows' data, those of a fold's training and test rows, and the training label sets
``(L, rows)`` of zeros and ones. It returns the second class's scores ``(L, test rows)``.
"""

import numpy as np
from scipy.special import digamma
from sklearn.linear_model import RidgeCV

PENALTIES = 10.0 ** np.arange(-3, 4)


def gram(features):
    centred = features - features.mean(axis=0)
    return (centred @ centred.T).astype(float)


def reduced(features):
    """As many columns as rows, with the same inner products."""
    values, vectors = np.linalg.eigh(gram(features))
    return vectors * np.sqrt(values.clip(0))


def ridge(x, train, test, permuted_labels):
    """One fit for all label sets. Each gets its own penalty by leave-one-out, and those held-out
    scores set its boundary and its scale."""
    known, y = x[train], permuted_labels.T - permuted_labels.mean(axis=1)
    penalties = PENALTIES * known.var(axis=0).sum()
    model = RidgeCV(penalties, alpha_per_target=True).fit(known, y)
    # RidgeCV keeps its held-out predictions only at the price of a scorer's call for each target.
    left, singular, _ = np.linalg.svd(known - known.mean(axis=0), full_matrices=False)
    shrink = singular[:, None] ** 2 / (singular[:, None] ** 2 + model.alpha_)
    leverage = left**2 @ shrink + 1 / len(y)
    held_out = y - (y - left @ (shrink * (left.T @ y))) / (1 - leverage) + y / (len(y) - 1)
    centre = sum(np.average(held_out, 0, k == permuted_labels.T) for k in (0, 1)) / 2
    spread = np.sqrt(((held_out - centre) ** 2).mean(axis=0))
    return ((model.predict(x[test]).reshape(-1, len(permuted_labels)) - centre) / spread).T


def logistic(x, train, test, permuted_labels):
    from sklearn.linear_model import LogisticRegression

    from bids_app.models.calibration import signal_fraction

    known, new = x[train] - x[train].mean(axis=0), x[test] - x[train].mean(axis=0)
    kernel, scores = known @ known.T, []
    for labels in permuted_labels:
        model = LogisticRegression(class_weight="balanced", solver="newton-cg", tol=1e-6)
        model.fit(known, labels)
        intercept = model.intercept_ * signal_fraction(kernel, labels == 1)
        scores.append(new @ model.coef_[0] + intercept)
    return np.array(scores)


def svm(kernel, train, test, permuted_labels):
    from sklearn import config_context
    from sklearn.preprocessing import KernelCenterer
    from sklearn.svm import SVC

    from bids_app.models.calibration import signal_fraction

    centre = KernelCenterer()
    within = centre.fit_transform(kernel[np.ix_(train, train)])
    across, scores = centre.transform(kernel[np.ix_(test, train)]), []
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for labels in permuted_labels:
            model = SVC(kernel="precomputed", class_weight="balanced", tol=1e-5).fit(within, labels)
            intercept = model.intercept_ * signal_fraction(within, labels == 1)
            scores.append(across[:, model.support_] @ model.dual_coef_[0] + intercept)
    return scores


def naive_bayes(x, train, test, permuted_labels):
    """With a floor under the variances, and each class's log density made unbiased."""
    from sklearn.naive_bayes import GaussianNB

    known, new, scores = x[train], x[test], []
    floor = 0.05 * known.var(axis=0).mean()
    for labels in permuted_labels:
        model = GaussianNB(priors=[0.5, 0.5]).fit(known, labels)
        n = model.class_count_.astype(float)
        model.var_ = model.var_.clip(floor) * (n / (n - 3))[:, None]
        bias = np.log(2 / (n - 3)) + digamma((n - 1) / 2) + 1 / n
        scores.append((model.predict_joint_log_proba(new) + x.shape[1] * bias / 2) @ [-1, 1])
    return scores
