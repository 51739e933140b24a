// Why a run of the explorer is not learning, in words. A run that learns gets none.

const hasVanished = ({ deltas }) => deltas[0] <= deltas.at(-1) / 1000;

// `first` and `frame` are the worker's first and latest frames.
export function advise({ losses, overshoots, first, frame }) {
  if (!Number.isFinite(frame.loss)) return "The loss blew up: the rate is far too high.";
  if (losses.length < 30 || frame.right > 0.9) return "";
  if (Math.min(...losses.slice(0, -20)) - Math.min(...losses) > 0.01) return "";
  // Too high a rate kills units too, so it is looked for before the deltas.
  const hasJumped = losses.some((loss, epoch) => loss > 1.2 * losses[epoch - 1]);
  if (hasJumped || Math.max(...overshoots) > first.loss)
    return "Steps overshoot, and raise the loss: the rate is too high.";
  if (hasVanished(first))
    return "The loss hardly moves: almost nothing reaches the first layer’s deltas.";
  if (hasVanished(frame)) return "Training has switched the units off: try a lower rate.";
  return "The loss hardly moves: the rate is too low, or the network too simple.";
}
