"""From a data frame with categories and gaps to predictions, in a scikit-learn pipeline.

pandas and scikit-learn fill and encode the table. Only the last step comes from tinygrad_nn.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tinygrad_nn.sklearn import MLPClassifier


def made_up_deliveries(rows, rng):
    """Parcels that come late if the trip is long for the vehicle and the weather."""
    table = pd.DataFrame(
        {
            "vehicle": rng.choice(["bike", "van", "drone"], rows),
            "weather": rng.choice(["dry", "rain", "wind"], rows),
            "km": rng.uniform(1, 20, rows),
            "kg": rng.gamma(2, 1.5, rows),
        }
    )
    hindered = (table.vehicle + table.weather).isin(["bikerain", "dronewind"])
    pace = table.vehicle.map({"bike": 4.0, "van": 2.5, "drone": 1.5}) * np.where(hindered, 2, 1)
    minutes = pace * table.km + table.kg + rng.normal(0, 2, rows)
    gaps = rng.random(table.shape) < 0.04
    return table.mask(gaps), np.where(minutes > 32, "late", "on time")


X, y = made_up_deliveries(1200, np.random.default_rng(0))
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
print(f"{len(X)} rows with {X.isna().to_numpy().sum()} gaps")

numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
categories = OneHotEncoder(handle_unknown="ignore")  # a gap is a category of its own
model = make_pipeline(
    make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (categories, make_column_selector(dtype_exclude="number")),
    ),
    MLPClassifier((32,), learning_rate_init=0.02, early_stopping=True, random_state=0),
)
model.fit(X_train, y_train)

new = pd.DataFrame(
    {
        "vehicle": ["drone", "drone", "van"],
        "weather": ["dry", "wind", np.nan],
        "km": [15.0, 15.0, 4.0],
        "kg": [1.0, 1.0, np.nan],
    }
)
chance_of_late = model.predict_proba(new)[:, list(model.classes_).index("late")]
print(new.assign(prediction=model.predict(new), chance_of_late=chance_of_late.round(2)))
print(f"held-out accuracy: {model.score(X_test, y_test):.1%}")
