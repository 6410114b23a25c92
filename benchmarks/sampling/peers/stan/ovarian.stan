data {
  int N;
  int K;
  matrix[N, K] X;
  real scale_icept;
  real scale_global;
  real nu_global;
  real nu_local;
  real slab_scale;
  real slab_df;
  array[N] int y;
}
parameters {
  real beta0;
  vector[K] z;
  vector<lower=0>[K] lambda;
  real<lower=0> tau;
  real<lower=0> caux;
}
model {
  vector[K] scale = tau * lambda;
  vector[K] beta = z .* scale ./ sqrt(1 + square(scale) / (square(slab_scale) * caux));
  beta0 ~ normal(0, scale_icept);
  z ~ std_normal();
  lambda ~ student_t(nu_local, 0, 1);
  tau ~ student_t(nu_global, 0, 2 * scale_global);
  caux ~ inv_gamma(slab_df / 2, slab_df / 2);
  y ~ bernoulli_logit_glm(X, beta0, beta);
}
