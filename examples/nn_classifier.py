"""A classifier that learns the digits 0 to 6, then meets 7, 8 and 9. Writes nn_classifier.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from jigo.nn import BayesianClassifier, calibration, plot_reliability

images, digits = load_digits(return_X_y=True)
known = digits < 7
X, X_test, y, y_test = train_test_split(images[known], digits[known], test_size=0.4, random_state=0)

net = BayesianClassifier().fit(X, y)
for name, score in calibration(net, X_test, y_test).items():
    print(f"{name} on new images of known digits: {score:.3f}")

familiar = net.uncertainty(X_test).epistemic
strange = net.uncertainty(images[~known]).epistemic
area = roc_auc_score([0] * len(familiar) + [1] * len(strange), np.append(familiar, strange))
print(f"an unseen digit has more epistemic uncertainty than a known one in {area:.0%} of pairs")

figure, (left, right) = plt.subplots(
    1, 2, figsize=(7.6, 3.3), width_ratios=(3, 2), layout="constrained"
)
edges = np.geomspace(1e-6, 2, 30)
for values, colour, label in (
    (familiar, "#0072b2", "0 to 6, as in training"),
    (strange, "#d55e00", "7 to 9, never seen"),
):
    left.hist(values.clip(edges[0]), edges, color=colour, alpha=0.6, label=label)
left.set(xscale="log", xlabel="epistemic uncertainty (nats)", ylabel="images")
left.legend(frameon=False, fontsize=9)
plot_reliability(net, X_test, y_test, ax=right)
for axes in (left, right):
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig("nn_classifier.png", dpi=100)
