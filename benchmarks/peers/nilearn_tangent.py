"""nilearn's tangent features with logistic regression, on the folds of a predictions table."""

from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.connectome import ConnectivityMeasure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline


def mean_auc(features_dir: Path, predictions: pd.DataFrame, positive: str) -> float:
    series = {
        subject: pd.read_table(next(features_dir.glob(f"{subject}/func/*_timeseries.tsv"))).values
        for subject in predictions["participant_id"].unique()
    }
    areas = []
    for _, rows in predictions.groupby("repeat"):
        labels, scores = (rows["observed"] == positive).to_numpy(), np.zeros(len(rows))
        for fold in rows["fold"].unique():
            test = (rows["fold"] == fold).to_numpy()
            measure = ConnectivityMeasure(kind="tangent", vectorize=True, discard_diagonal=True)
            model = make_pipeline(measure, LogisticRegression(max_iter=1000))
            model.fit([series[who] for who in rows["participant_id"][~test]], labels[~test])
            held_out = [series[who] for who in rows["participant_id"][test]]
            scores[test] = model.decision_function(held_out)
        areas.append(roc_auc_score(labels, scores))
    return float(np.mean(areas))
