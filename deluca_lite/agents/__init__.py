"""Controllers, and what it takes to write one."""

from deluca_lite.agents.learning.deep import Deep
from deluca_lite.agents.learning.dqn import DQN
from deluca_lite.agents.learning.lesson import Lesson
from deluca_lite.agents.learning.ppo import PPO
from deluca_lite.agents.learning.shapings import (
    Compounding,
    InequityAversion,
    SecondStream,
    SharedExperience,
)
from deluca_lite.agents.online.drc import DRC
from deluca_lite.agents.online.gpc import BPC, GPC
from deluca_lite.agents.optimal.ilqr import ILQR
from deluca_lite.agents.optimal.lqg import LQG
from deluca_lite.agents.optimal.lqr import LQR, Hinf
from deluca_lite.agents.optimal.mppi import MPPI
from deluca_lite.agents.pair import Pair
from deluca_lite.agents.simple.baselines import RandomAgent, Zero
from deluca_lite.agents.simple.feedback import PID, BangBang
from deluca_lite.agents.simple.policies import LinearPolicy, MLPPolicy
from deluca_lite.agents.simple.predestined import Predestined
from deluca_lite.agents.simple.tabular import Tabular
from deluca_lite.agents.simple.tit_for_tat import TitForTat
from deluca_lite.agents.tuning.zero_order import ZeroOrder
from deluca_lite.core.agent import Agent
from deluca_lite.core.schedules import Episodes, Steps, Trials
from deluca_lite.core.trajectory import Batch, Decision, Outcomes

__all__ = [
    "BPC",
    "DQN",
    "DRC",
    "GPC",
    "ILQR",
    "LQG",
    "LQR",
    "MPPI",
    "PID",
    "PPO",
    "Agent",
    "BangBang",
    "Batch",
    "Compounding",
    "Decision",
    "Deep",
    "Episodes",
    "Hinf",
    "InequityAversion",
    "Lesson",
    "LinearPolicy",
    "MLPPolicy",
    "Outcomes",
    "Pair",
    "Predestined",
    "RandomAgent",
    "SecondStream",
    "SharedExperience",
    "Steps",
    "Tabular",
    "TitForTat",
    "Trials",
    "Zero",
    "ZeroOrder",
]
