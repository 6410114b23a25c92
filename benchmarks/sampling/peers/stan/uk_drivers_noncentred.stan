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
  vector[11] seasonal_start;
  vector[N - 11] seasonal_raw;
}
model {
  vector[N] seasonal;
  vector[N - 12] change = sigma[1] * (seasonal_raw[2 : N - 11] - seasonal_raw[1 : N - 12]);
  seasonal[1 : 12] = append_row(seasonal_start, sigma[1] * seasonal_raw[1] - sum(seasonal_start));
  for (year in 1 : N %/% 12 - 1) {
    int t = 12 * year;
    seasonal[t + 1 : t + 12] = seasonal[t - 11 : t] + change[t - 11 : t];
  }
  sigma ~ student_t(4, 0, 1);
  mu[2 : N] ~ normal(mu[1 : N - 1], sigma[2]);
  seasonal_raw ~ std_normal();
  y ~ normal(mu + seasonal + beta * x + lambda * w, sigma[3]);
}
