"""
A ranking as sharp as the results allow
=======================================

Twelve players of known strength meet at random. After a few games the ranking is
little more than a guess, and the position probabilities say so. They sharpen as the
games add up.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

from sklearn_evitram import ApproximateRanker

rng = np.random.default_rng(0)
players = np.array(list("ABCDEFGHIJKL"))
strengths = np.linspace(1.5, -1.5, len(players))
pairs = np.array([rng.choice(len(players), 2, replace=False) for _ in range(2_000)])
first_wins = rng.random(len(pairs)) < expit(strengths[pairs] @ [1, -1])
games = pd.DataFrame(
    players[np.where(first_wins[:, None], pairs, pairs[:, ::-1])],
    columns=["winner", "loser"],
)

figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), sharey=True, layout="constrained")
for ax, n_games in zip(axes, (50, 300, 2_000), strict=True):
    ranker = ApproximateRanker(random_state=0).fit(games[:n_games])
    image = ax.imshow(
        ranker.position_proba_, cmap="Blues", vmax=0.8, extent=(0.5, 12.5, 11.5, -0.5)
    )
    ax.set_title(f"{n_games:,} games: {ranker.capacity_:.2f} bits a player")
    ax.set(xlabel="position", yticks=range(len(players)), yticklabels=ranker.items_)
axes[0].set_ylabel("player, from strongest to weakest")
figure.colorbar(image, label="probability", shrink=0.8)
plt.show()

# %%
# The table after 300 games, with each player's chance of really being among the
# best three:

ranker = ApproximateRanker(random_state=0).fit(games[:300])
table = {"rank": ranker.ranking_, "top three": ranker.position_proba_[:, :3].sum(1)}
pd.DataFrame(table, index=ranker.items_).sort_values("rank").round(2)

# %%
# The ranker also predicts games that are still to come.

print("A beats F:", ranker.predict_proba([("A", "F")])[0, 1].round(2))
print("Later games called right:", round(ranker.score(games[300:]), 2))
