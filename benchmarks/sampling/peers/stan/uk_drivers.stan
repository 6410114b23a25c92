data {
  int N;
  vector[N] x;
  vector[N] w;
  vector[N] y;
}
transformed data {
  real low = mean(y) - 3 * sd(y);
  real high = mean(y) + 3 * sd(y);
}
parameters {
  positive_ordered[3] sigma;
  real beta;
  real lambda;
  vector<lower=low, upper=high>[N] mu;
  vector[N] seasonal;
}
model {
  vector[N + 1] totals = append_row(0, cumulative_sum(seasonal));
  sigma ~ student_t(4, 0, 1);
  mu[2 : N] ~ normal(mu[1 : N - 1], sigma[2]);
  totals[13 : N + 1] ~ normal(totals[1 : N - 11], sigma[1]);
  y ~ normal(mu + seasonal + beta * x + lambda * w, sigma[3]);
}
