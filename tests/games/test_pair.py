"""Two agents at one game: in a loop, and in each driver."""

import copy

import jax
import numpy as np
import pytest
from support import Recorder, assert_close, assert_same, differ, loop, plain, scan

import deluca_lite as dl
from deluca_lite.agents import Agent, Decision, Deep, InequityAversion, Pair, TitForTat
from deluca_lite.envs import PrisonersDilemma

GAME = PrisonersDilemma()


def against_tit_for_tat(seed=0, beta=0.0):
    deep = {"learning_rate": 0.01, "baseline": True, "shaping": InequityAversion(0, beta)}
    return dl.make_agent("pair", GAME, seed, first=deep, second="tit_for_tat")


def play(pair, steps):
    game = copy.copy(GAME)
    return loop(game, pair, game.reset(seed=0)[0], steps)[1][0]


class Sulk(Agent):
    """Defects once its rewards in this episode add up to -3."""

    def init_memory(self, params):
        return 0.0

    def adapt(self, params, memory, reward):
        return memory + reward

    def act(self, params, memory, obs, noise, explore):
        return Decision(memory <= -3, memory)


def test_fixed_players_keep_their_own_memory_and_rewards():
    first, second = play(Pair(TitForTat(), Sulk.from_env(GAME.seat(1))), 20)
    assert second.tolist() == ([0] * 3 + [1] * 7) * 2
    assert first.tolist() == ([0] * 4 + [1] * 6) * 2


def test_a_seated_player_learns_what_it_would_alone_from_the_same_steps():
    """Deep waits for two episodes, while the recorder takes batches that straddle them."""
    deep = Deep.from_env(GAME.seat(0), learning_rate=0.1, episodes_per_update=2)
    pair = Pair(deep, Recorder.from_env(GAME.seat(1), horizon=4, num_envs=2))
    actions = play(pair, 20)[0]

    gradient, weights = np.zeros((5, 2)), np.asarray(deep.W)
    for moves in actions.reshape(2, 10):  # the recorder always defects
        seen, rewards = [0, *(2 + 2 * moves[:-1])], moves - 3.0
        for t in range(10):
            probs = np.exp(weights[seen[t]]) / np.exp(weights[seen[t]]).sum()
            later = rewards[t:] @ 0.99 ** np.arange(10 - t)
            gradient[seen[t]] += later * (np.eye(2)[moves[t]] - probs) / 2
    assert_close(pair.first.W, weights + 0.1 * gradient)
    assert_same(deep.W, weights)
    batch = pair.second.params
    assert batch.reward.T.ravel().tolist() == (-2 * actions[8:16]).tolist()
    assert batch.next_obs.T.ravel().tolist() == (3 + actions[8:16]).tolist()
    assert batch.truncated.T.ravel().tolist() == [0, 1, 0, 0, 0, 0, 0, 0]


class Grudge(PrisonersDilemma):
    """Ends when the second player defects."""

    def terminal(self, state):
        return state[1] == 1


def test_a_search_can_take_a_seat_at_a_game_that_ends_early():
    """Against a defector, each step of cooperation loses 3 more."""
    game = Grudge()
    recorder = Recorder.from_env(game.seat(0), horizon=30)
    search = dl.make_agent("ars", game.seat(1), population=4, sigma=1.0)
    assert search(0, explore=False) == 0
    run = dl.train(Pair(recorder, search), game, 600)
    assert run.lengths[:8].max() > 1
    assert run.agent.second(0, explore=False) == 1
    steps = run.agent.first.params  # no padding reached the recorder
    assert steps.action.all()
    assert (steps.reward == -2 * steps.terminated).all()


def test_training_gives_each_players_returns(tmp_path):
    pair = against_tit_for_tat()
    before = plain(pair)
    run = dl.train(pair, GAME, 20_005)
    assert_same(before, pair)
    assert (run.steps, run.player_returns.shape, run.ended_at[-1]) == (20_005, (2000, 2), 20_000)
    assert_same(run.agent.params, dl.train(pair, GAME, 20_000).agent.params)
    assert run.returns.tolist() == run.player_returns.sum(axis=1).tolist()
    # Tit-for-tat is never ahead, and at most one defection behind. Cooperating is the best reply.
    assert set(run.player_returns[:, 0] - run.player_returns[:, 1]) == {0, 3}
    assert dl.evaluate(run.agent, GAME, 3).player_returns.tolist() == [[-10, -10]] * 3
    assert run.agent.first.action_probs(1)[0] > 0.9
    legend = run.plot(tmp_path / "run.png").get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["Pair: first", "Pair: second"]


def test_a_pair_saves_resumes_and_resets(tmp_path):
    pair, path = against_tit_for_tat(beta=0.3), tmp_path / "pair.safetensors"
    whole = dl.train(pair, GAME, 400)
    dl.train(pair, GAME, 400, checkpoint=path, callback=lambda run: run.steps >= 100)
    resumed = dl.train(pair, GAME, 400, checkpoint=path, resume=True)
    assert_same((whole.agent, whole.player_returns), (resumed.agent, resumed.player_returns))
    loaded = dl.load(path)
    assert loaded.first.shaping.beta == pytest.approx(0.3)
    assert_same(loaded.params, whole.agent.params)
    whole.agent.frozen().save(path)
    assert not dl.load(path).learns
    assert_same(dl.load(path).first.W, whole.agent.first.W)
    loaded.reset()
    assert differ(loaded.first.W, whole.agent.first.W)
    assert differ(loaded.first.W, pair.first.W)


def test_compare_scores_each_player_of_each_pair(tmp_path):
    fixed = Pair(TitForTat(), Sulk.from_env(GAME.seat(1)))
    pairs = {"deep": against_tit_for_tat(), "fixed": fixed}
    options = {"steps": 200, "seeds": 2, "episodes": 3, "checkpoints": tmp_path}
    result = dl.compare(pairs, GAME, **options)
    assert list(result.scores) == ["deep: first", "deep: second", "fixed: first", "fixed: second"]
    assert result.scores["fixed: first"].tolist() == [-18, -18]
    assert result.scores["fixed: second"].tolist() == [-15, -15]
    alone = dl.train(against_tit_for_tat(seed=1), GAME, 200, seed=1)
    assert_same([c.returns for c in result.curves[1::2]], list(alone.player_returns.T))
    assert "deep: second" in repr(result)
    assert_same(result.scores, dl.compare(pairs, GAME, **options, resume=True).scores)
    with pytest.raises(FileExistsError):
        dl.compare(pairs, GAME, **options)


def test_compare_warns_that_a_lone_agent_scores_both_players_total():
    options = {"steps": 1, "seeds": 2, "episodes": 3}
    agents = {"pair": Pair(TitForTat(), TitForTat()), "lone": "random"}
    with pytest.warns(UserWarning, match="'lone' is both players' total, but .* 'pair'"):
        mixed = dl.compare(agents, "PrisonersDilemma", **options).scores
    assert list(mixed) == ["pair: first", "pair: second", "lone"]
    assert_same(mixed["lone"], dl.compare(["random"], GAME, **options).scores["random"])


def test_a_sweep_draws_the_players_anew_for_each_seed_as_compare_does(tmp_path):
    learner = dl.make_agent("deep", GAME.seat(0))
    pair = dl.agents.Pair(learner, dl.make_agent("random", GAME.seat(1)))
    short = {"steps": 1, "seeds": 2, "episodes": 1}  # too few to learn from
    dl.sweep(pair, GAME, {"first": [learner]}, checkpoints=tmp_path / "sweep", **short)
    dl.compare([pair], GAME, checkpoints=tmp_path / "compare", **short)
    swept, compared = (
        [dl.load(file).first.params for file in sorted((tmp_path / folder).iterdir())]
        for folder in ("sweep", "compare")
    )
    assert_close(swept, compared)
    assert differ(*swept)


def test_a_sweep_takes_players_by_name():
    pair = dl.make_agent("pair", GAME, first="tit_for_tat", second="tit_for_tat")
    grid = {"first": ["tit_for_tat", {"name": "predestined", "actions": [1] * 10}]}
    result = dl.sweep(pair, GAME, grid, steps=1, seeds=1, episodes=1)
    assert result.score_grid.ravel().tolist() == [10 * -2, -3 + 9 * -4]


def test_two_of_a_kind_do_not_start_as_twins():
    pair = dl.make_agent("pair", GAME)
    assert differ(pair.first.W, pair.second.W)


def test_a_pair_runs_in_64_bit_mode():
    with jax.enable_x64(True):
        game, pair = PrisonersDilemma(), against_tit_for_tat()
        (_, after, _), _ = jax.eval_shape(lambda g, p: scan(g, p, g.reset_if(True), 3), game, pair)
        assert [x.dtype for x in jax.tree.leaves(after)] == [x.dtype for x in plain(pair)]
        assert pair.first.W.dtype == np.float64


@pytest.mark.parametrize(
    ("attempt", "error", "reason"),
    [
        (lambda: dl.make_agent("deep", GAME), dl.MismatchError, r"make_agent\('pair', game"),
        (lambda: dl.train(TitForTat(), GAME, 10), dl.MismatchError, "takes two players"),
        (lambda: dl.make_agent("pair", "CartPole-v1"), dl.MismatchError, "two-player game"),
        (lambda: dl.make_agent("pair", "CoinGame-v0", first="tit_for_tat"), ValueError, "matrix"),
        (lambda: Pair("deep", TitForTat()), TypeError, r"game.seat\(0\)"),
        (
            lambda: dl.train(against_tit_for_tat(), GAME.replace(max_steps=11), 20),
            ValueError,
            "max_episode_length=11",
        ),
    ],
)
def test_a_wrong_seating_is_refused(attempt, error, reason):
    with pytest.raises(error, match=reason):
        attempt()


def test_learners_cannot_be_paid_without_the_next_observation():
    pair = against_tit_for_tat()
    pair(copy.copy(GAME).reset(seed=0)[0])
    with pytest.warns(UserWarning, match="pays them wrongly"):
        pair.feed(-2.0)
