data {
  int N;
  int edges;
  array[edges] int node1;
  array[edges] int node2;
  vector[N] exposure;
  real scaling_factor;
  array[N] int y;
}
transformed data {
  vector[N] log_exposure = log(exposure);
}
parameters {
  real beta0;
  real<lower=0> sigma;
  real<lower=0, upper=1> rho;
  vector[N] theta;
  vector[N] phi;
}
model {
  beta0 ~ std_normal();
  sigma ~ std_normal();
  rho ~ beta(0.5, 0.5);
  theta ~ std_normal();
  target += -0.5 * dot_self(phi[node1] - phi[node2]);
  sum(phi) ~ normal(0, 0.001 * N);
  y ~ poisson_log(
                  log_exposure + beta0 + sigma * sqrt(1 - rho) * theta
                  + sigma * sqrt(rho / scaling_factor) * phi);
}
