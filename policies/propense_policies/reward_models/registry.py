"""The list of reward models. One that is named here can be stored, and is tested."""

from propense_policies.reward_models.arm_means import ArmMeans
from propense_policies.reward_models.base import RewardModel
from propense_policies.reward_models.blend import Blend
from propense_policies.reward_models.blocks.model import Blocks
from propense_policies.reward_models.blocks.shrinkage import Shrinkage
from propense_policies.reward_models.blocks.trees import Trees
from propense_policies.reward_models.kernel import Kernel
from propense_policies.reward_models.ranker import Ranker
from propense_policies.reward_models.ridge.model import Ridge

REWARD_MODELS: dict[str, type[RewardModel]] = {
    "blend": Blend,
    "blocks": Blocks,
    "shrinkage": Shrinkage,
    "trees": Trees,
    "kernel": Kernel,
    "ranker": Ranker,
    "ridge": Ridge,
    "arm means": ArmMeans,
}
