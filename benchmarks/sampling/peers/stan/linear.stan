data {
  int N;
  vector[N] x;
  vector[N] y;
}
transformed data {
  matrix[N, 1] X = to_matrix(x);
}
parameters {
  real alpha;
  vector[1] beta;
  real<lower=0> sigma;
}
model {
  alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma ~ std_normal();
  y ~ normal_id_glm(X, alpha, beta, sigma);
}
