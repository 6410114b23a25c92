data {
  int N;
  array[N] int county;
  vector[N] floor_measure;
  vector[N] y;
}
transformed data {
  int J = max(county);
}
parameters {
  real mu_alpha;
  real mu_beta;
  real<lower=0> sigma_alpha;
  real<lower=0> sigma_beta;
  real<lower=0> sigma_y;
  vector[J] alpha_raw;
  vector[J] beta_raw;
}
model {
  vector[J] alpha = mu_alpha + sigma_alpha * alpha_raw;
  vector[J] beta = mu_beta + sigma_beta * beta_raw;
  mu_alpha ~ normal(0, 10);
  mu_beta ~ normal(0, 10);
  sigma_alpha ~ std_normal();
  sigma_beta ~ std_normal();
  sigma_y ~ std_normal();
  alpha_raw ~ std_normal();
  beta_raw ~ std_normal();
  y ~ normal(alpha[county] + beta[county] .* floor_measure, sigma_y);
}
