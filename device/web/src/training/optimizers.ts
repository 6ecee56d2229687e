/** torch's SGD and Adam on one flat vector. */

import { Optimizer, type TrainingConfig } from "../protocol/tasks.ts";

const [BETA1, BETA2, EPSILON] = [0.9, 0.999, 1e-8];

/** Moves the weights in place, at a step counted from 1. */
export type Step = (weights: Float32Array, gradient: Float32Array, step: number) => void;

export function optimizer(config: TrainingConfig, size: number): Step {
  return config.optimizer === Optimizer.Adam ? adam(config, size) : sgd(config, size);
}

function sgd({ learningRate, momentum }: TrainingConfig, size: number): Step {
  const velocity = new Float32Array(size);
  return (weights, gradient) => {
    for (let i = 0; i < size; i++) {
      velocity[i] = momentum * velocity[i] + gradient[i];
      weights[i] -= learningRate * velocity[i];
    }
  };
}

function adam({ learningRate }: TrainingConfig, size: number): Step {
  const [first, second] = [new Float32Array(size), new Float32Array(size)];
  return (weights, gradient, step) => {
    const [firstBias, secondBias] = [1 - BETA1 ** step, 1 - BETA2 ** step];
    for (let i = 0; i < size; i++) {
      first[i] = BETA1 * first[i] + (1 - BETA1) * gradient[i];
      second[i] = BETA2 * second[i] + (1 - BETA2) * gradient[i] * gradient[i];
      weights[i] -= (learningRate * first[i]) / firstBias / (Math.sqrt(second[i] / secondBias) + EPSILON);
    }
  };
}

/** How far that many SGD steps go along a constant gradient, in learning rates (Wang et al., 2020). */
export function effectiveSteps(steps: number, momentum: number): number {
  return (steps - (momentum * (1 - momentum ** steps)) / (1 - momentum)) / (1 - momentum);
}
