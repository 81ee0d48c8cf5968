from tests.trainer.helpers import logged, low, trained


def test_a_checkpoints_card_has_the_rewards_once_and_their_names_stay_text(tiny_model, tmp_path):
    def odd(completion_ids, **_):
        return [1.0] * len(completion_ids)

    odd.__name__ = "a|<b>_c"
    options = {"estimator": "dvao", "reward_weights": [0.5, 1], "save_strategy": "steps", "save_steps": 1}
    trainer = trained(tiny_model, tmp_path, (low, odd), **options)
    card = (tmp_path / "README.md").read_text()
    assert card.count("by the dvao estimator") == 1 and "Cite TRL as" in card
    assert f"| low | 0.5 | {logged(trainer, 'rewards/low/mean')[-1]:.3f} |" in card
    assert r"| a\|\<b\>\_c | 1 | 1.000 |" in card
