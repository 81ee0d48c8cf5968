import textarena


class Arena:
    """Any of TextArena's games for one player, named by the column `game`."""

    def reset(self, game, seed, **row):
        self.env = textarena.make(f"{game}-raw")
        self.env.reset(num_players=1, seed=seed)
        return self.news()

    def step(self, reply):
        done, _ = self.env.step(reply)
        return self.news(), self.env.close()[0][0] if done else 0, done, False, {}

    def news(self):
        return "\n".join(text for sender, text, _ in self.env.get_observation()[1] if sender != 0)
