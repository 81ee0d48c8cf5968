"""Estimators as plain loops over their formulas, to check the vectorised versions against."""

from statistics import fmean, stdev, variance

EPS = 1e-6


def present(values):
    return [value for value in values if value is not None]


def column(group, k):
    return [completion[k] for completion in group]


def others_mean(group, j, k):
    return fmean(present(column(group[:j] + group[j + 1 :], k)))


def shrinkage(rewards, weights):
    """Each group has every reward at least twice, or not at all."""
    ks = range(len(weights))
    means = [[fmean(present(column(group, k))) if present(column(group, k)) else None for k in ks] for group in rewards]

    def deviation(values, centres):
        return sum(w * (v - c) for w, v, c in zip(weights, values, centres, strict=True) if v is not None)

    result = []
    for i, group in enumerate(rewards):
        rest = [p for p in range(len(rewards)) if p != i]
        g = [fmean(present(means[p][k] for p in rest)) for k in ks]
        totals = [[deviation(row, means[p]) for row in rewards[p] if present(row)] for p in rest]
        v = fmean(variance(each) / len(each) for each in totals)
        s = fmean(deviation(means[p], g) ** 2 for p in rest)
        factor = len(rest) / len(rewards) * v / (v + s) if v + s else 0
        baselines = [
            [None if row[k] is None else (1 - factor) * others_mean(group, j, k) + factor * g[k] for k in ks]
            for j, row in enumerate(group)
        ]
        result.append([deviation(row, baseline) for row, baseline in zip(group, baselines, strict=True)])
    return result


def decoupled_shrinkage(rewards, weights):
    n, size = len(rewards), len(rewards[0])
    result = [[0.0] * size for _ in rewards]
    for k, weight in enumerate(weights):
        residuals = []
        for i, group in enumerate(rewards):
            rest = [column(other, k) for p, other in enumerate(rewards) if p != i]
            sigma2 = fmean(variance(each) for each in rest)
            v, a = sigma2 / size, sigma2 / (size - 1)
            s = variance(map(fmean, rest)) if n > 2 else 0
            tau2 = ((n - 2) * max(s - v, 0) + 4 * sigma2 / 2) / (n + 2)
            denominator = a + tau2 + (tau2 + v) / (n - 1)
            factor = a / denominator if denominator else 0
            g = fmean(map(fmean, rest))
            residuals.append([group[j][k] - (1 - factor) * others_mean(group, j, k) - factor * g for j in range(size)])
        scale = stdev(value for row in residuals for value in row)
        for i, row in enumerate(residuals):
            for j, value in enumerate(row):
                result[i][j] += weight * value / (scale + EPS)
    return result


def totals(group, weights):
    return [sum(w * r for w, r in zip(weights, row, strict=True)) for row in group]


def z_scores(values):
    return [(value - fmean(values)) / (stdev(values) + EPS) for value in values]


def weighted_z_scores(group, weights):
    columns = [[weight * z for z in z_scores(column(group, k))] for k, weight in enumerate(weights)]
    return list(zip(*columns, strict=True))


def whiten(groups):
    """None marks a completion that is left out, and gets 0."""
    scores = iter(z_scores(present(value for group in groups for value in group)))
    return [[0 if value is None else next(scores) for value in group] for group in groups]


def reinforce_plus_plus(rewards, weights):
    return whiten([totals(group, weights) for group in rewards])


def reinforce_plus_plus_baseline(rewards, weights):
    groups = [totals(group, weights) for group in rewards]
    return whiten([[total - fmean(group) for total in group] for group in groups])


def maxrl(rewards, weights):
    groups = [totals(group, weights) for group in rewards]
    return [[(total - fmean(group)) / (fmean(group) + EPS) for total in group] for group in groups]


def dara(rewards, weights, symmetric=False):
    density = [fmean(len(set(column(group, k))) > 1 for group in rewards) for k in range(len(weights))]
    boosts = [min(5, (max(density) / own) ** 0.5) if own else 1 for own in density]

    def advantage(terms):
        return sum(term * (boost if symmetric or term > 0 else 1) for term, boost in zip(terms, boosts, strict=True))

    return whiten([[advantage(terms) for terms in weighted_z_scores(group, weights)] for group in rewards])


def gd2po(rewards, weights):
    result = []
    for group in rewards:
        sums = [None if min(terms) < 0 < max(terms) else sum(terms) for terms in weighted_z_scores(group, weights)]
        result.append([None if each is None else each * len(present(sums)) / len(sums) for each in sums])
    return whiten(result)
