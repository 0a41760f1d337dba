"""An untrained model with strong opinions, made without JAX."""

import numpy as np

from propense_policies.features.vocabulary import Vocabulary
from propense_policies.trained.model import TrainedModel
from propense_policies.trained.networks import Sizes
from propense_policies.visits import Item


def random_model(item_count, stages=2, set_size=5, width=8, spread=0.4, seed=0):
    random = np.random.default_rng(seed)
    catalogue = [Item(f"item-{n}", {"genre": f"g{n % 7}"}) for n in range(item_count)]
    contexts = Vocabulary.fit([{"user": f"u{n}", "age": 20 + n} for n in range(50)])
    features = Vocabulary.fit([item.features for item in catalogue])
    sizes = Sizes(len(contexts.keys), len(features.keys), item_count, width, 2 * width)
    generator, ranker = (
        {name: random.normal(0, spread, shape).astype(np.float32) for name, shape in shapes.items()}
        for shapes in (sizes.generator_shapes(), sizes.ranker_shapes())
    )
    ranker = ranker if stages == 2 else None
    return TrainedModel(catalogue, contexts, features, generator, ranker, set_size)
