data {
  int N;
  vector[N] y;
}
parameters {
  simplex[2] theta1;
  simplex[2] theta2;
  positive_ordered[2] mu;
}
model {
  vector[N] first = -0.5 * square(y - mu[1]);
  vector[N] second = -0.5 * square(y - mu[2]);
  mu ~ normal([3, 10]', 1);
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
