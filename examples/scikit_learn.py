"""Cross-validate a classifier on MNE's Epochs, with each fold's people new to it."""

import mne
import numpy as np
from sklearn.model_selection import GroupKFold, cross_val_score

import fewlabel as fl

# Simulated EEG of 12 people, in volts. Closed eyes add a rhythm of 10 Hz.
rng = np.random.default_rng(0)
people, closed = np.arange(96) // 8, np.arange(96) % 2
alpha = np.sin(2 * np.pi * 10 * np.arange(64) / 64 + rng.uniform(0, 2 * np.pi, (96, 1, 1)))
x = 1e-5 * (rng.normal(size=(96, 3, 64)) + 2 * closed[:, None, None] * alpha)
events = np.column_stack([64 * np.arange(96), np.zeros(96, int), closed])
info = mne.create_info(["O1", "Oz", "O2"], sfreq=64, ch_types="eeg")
epochs = mne.EpochsArray(x, info, events, event_id={"open": 0, "closed": 1}, verbose=False)

classifier = fl.Classifier(minutes=0.2)
# The labels are the events' names. `groups` goes to the folds, and `params` to each fit.
scores = cross_val_score(classifier, epochs, groups=people, cv=GroupKFold(2), params={"groups": people})
print("Accuracy of each fold:", scores)
