"""ART 1 (Carpenter and Grossberg) sorts binary patterns into categories, adding them as it goes.

The categories compete for a pattern. The winner learns it only if it matches as closely as the
vigilance demands; if none does, the pattern starts a new one. So old categories are not forgotten.
No gradient is needed, and NumPy is enough.
"""

import numpy as np

from tinygrad_nn import datasets


def learn(prototypes, pattern, vigilance):
    """The pattern's category. A prototype keeps only the features that all its patterns share."""
    scores = [(pattern & known).sum() / (0.5 + known.sum()) for known in prototypes]
    for category in np.argsort(np.negative(scores), kind="stable"):
        shared = pattern & prototypes[category]
        if shared.sum() >= vigilance * pattern.sum():  # resonance
            prototypes[category] = shared
            return int(category)
    prototypes.append(pattern)
    return len(prototypes) - 1


def main(vigilances=(0.3, 0.5, 0.8)):
    melons = datasets.watermelon()
    patterns, found = melons.X[:, :-2] == 1, {}  # the six attributes that are categories
    for vigilance in vigilances:
        prototypes, before, categories = [], None, []
        while categories != before:
            before, categories = categories, [learn(prototypes, x, vigilance) for x in patterns]
        found[vigilance] = categories
        print(f"vigilance {vigilance}: {len(set(categories)):2} categories, {categories}")
    print(f"{'which melons are good:':30}{melons.y.tolist()}")
    return found


if __name__ == "__main__":
    main()
