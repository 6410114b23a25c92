data {
  int N;
  array[2] vector[2] alpha;
  real tau;
  real rho;
  vector[N] u;
  vector[N] v;
}
parameters {
  simplex[2] theta1;
  simplex[2] theta2;
  ordered[2] phi;
  ordered[2] lambda;
}
model {
  vector[N] first = -0.5 * (square((u - phi[1]) / tau) + square((v - lambda[1]) / rho));
  vector[N] second = -0.5 * (square((u - phi[2]) / tau) + square((v - lambda[2]) / rho));
  theta1 ~ dirichlet(alpha[1]);
  theta2 ~ dirichlet(alpha[2]);
  phi ~ normal([0, 3]', 1);
  lambda ~ normal([0, 3]', 1);
  // The forward algorithm. p is the probability of state 1 given the earlier observations.
  vector[N] shift = fmax(first, second);
  vector[N] one = exp(first - shift);
  vector[N] two = exp(second - shift);
  vector[N] total;
  real p = 0.5;
  real persistence = theta1[1] - theta2[1];
  for (t in 1 : N) {
    real joint = p * one[t];
    total[t] = joint + (1 - p) * two[t];
    p = theta2[1] + persistence * joint / total[t];
  }
  target += sum(log(total)) + sum(shift);
}
