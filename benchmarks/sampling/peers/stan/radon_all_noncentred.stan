data {
  int N;
  array[N] int county;
  vector[N] log_uppm;
  vector[N] floor_measure;
  vector[N] y;
}
transformed data {
  int J = max(county);
  matrix[N, 2] X = append_col(log_uppm, floor_measure);
}
parameters {
  real mu_alpha;
  real<lower=0> sigma_alpha;
  real<lower=0> sigma_y;
  vector[J] alpha_raw;
  vector[2] beta;
}
model {
  vector[J] alpha = mu_alpha + sigma_alpha * alpha_raw;
  mu_alpha ~ normal(0, 10);
  sigma_alpha ~ std_normal();
  sigma_y ~ std_normal();
  alpha_raw ~ std_normal();
  beta ~ normal(0, 10);
  y ~ normal_id_glm(X, alpha[county], beta, sigma_y);
}
