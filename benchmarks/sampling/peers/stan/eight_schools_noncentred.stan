data {
  int N;
  vector[N] sigma;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[N] theta_raw;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  theta_raw ~ std_normal();
  y ~ normal(mu + tau * theta_raw, sigma);
}
