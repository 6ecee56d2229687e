/** Mahalanobis distances under a covariance that is shrunk toward its diagonal by any share. */

import { EigenvalueDecomposition, Matrix } from "ml-matrix";
import { range, sum } from "../numbers.ts";

const LEAST_VARIANCE = 1e-10; // of a feature that has stood still, in normalised units

export class Covariance {
  private readonly deviations: number[];
  private readonly values: number[];
  private readonly vectors: Matrix;

  constructor(size: number, entry: (row: number, column: number) => number) {
    const deviations = range(size).map((at) => Math.sqrt(Math.max(entry(at, at), LEAST_VARIANCE)));
    const correlations = range(size).map((row) =>
      range(size).map((column) => (row === column ? 1 : entry(row, column) / (deviations[row] * deviations[column]))),
    );
    const found = new EigenvalueDecomposition(correlations, { assumeSymmetric: true });
    [this.deviations, this.vectors] = [deviations, found.eigenvectorMatrix];
    this.values = found.realEigenvalues.map((value) => Math.max(value, 0));
  }

  /** The symmetric one, so that each whitened value still belongs to its own feature (Kessy et al., 2018). */
  whitening(shrinkage: number): Matrix {
    const scaled = this.vectors.clone().divRowVector(this.shrunk(shrinkage).map(Math.sqrt));
    return scaled.mmul(this.vectors.transpose()).divColumnVector(this.deviations);
  }

  /** [shrinkages][samples], squared. */
  distances(centred: Matrix, shrinkages: number[]): number[][] {
    const squares = centred.clone().divRowVector(this.deviations).mmul(this.vectors).pow(2);
    return shrinkages.map((share) => squares.clone().divRowVector(this.shrunk(share)).sum("row"));
  }

  logDeterminant(shrinkage: number): number {
    return sum(this.shrunk(shrinkage).map(Math.log)) + 2 * sum(this.deviations.map(Math.log));
  }

  private shrunk(shrinkage: number): number[] {
    return this.values.map((value) => (1 - shrinkage) * value + shrinkage);
  }
}

/** That quantile of χ², by Wilson and Hilferty's rule. No threshold lies lower, however calm a short history was. */
export function normalDistance(width: number, quantile: number): number {
  const spread = 2 / (9 * width);
  return width * (1 - spread + normalQuantile(Math.min(Math.max(quantile, 0.5), 0.9999)) * Math.sqrt(spread)) ** 3;
}

/** By Newton's method, with Φ(z) = ½ + φ(z) (z + z³/3 + z⁵/15 + …). */
function normalQuantile(share: number): number {
  let z = 0;
  for (let step = 0; step < 30; step++) {
    let series = 0;
    for (let odd = 3, term = z; term > 1e-17; term *= z ** 2 / odd, odd += 2) series += term;
    z += (share - 0.5) * Math.sqrt(2 * Math.PI) * Math.exp(z ** 2 / 2) - series;
  }
  return z;
}
