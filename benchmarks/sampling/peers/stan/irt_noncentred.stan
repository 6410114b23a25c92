data {
  int I;
  int J;
  array[I, J] int y;
}
parameters {
  real<lower=0> sigma_theta;
  real<lower=0> sigma_a;
  real<lower=0> sigma_b;
  real mu_b;
  vector[J] theta_raw;
  vector[I] a_raw;
  vector[I] b_raw;
}
model {
  vector[J] theta = sigma_theta * theta_raw;
  vector[I] a = exp(sigma_a * a_raw);
  vector[I] b = mu_b + sigma_b * b_raw;
  sigma_theta ~ cauchy(0, 2);
  sigma_a ~ cauchy(0, 2);
  sigma_b ~ cauchy(0, 2);
  mu_b ~ normal(0, 5);
  theta_raw ~ std_normal();
  a_raw ~ std_normal();
  b_raw ~ std_normal();
  for (i in 1 : I) {
    y[i] ~ bernoulli_logit(a[i] * (theta - b[i]));
  }
}
