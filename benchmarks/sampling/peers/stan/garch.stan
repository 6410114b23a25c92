data {
  int N;
  real sigma1;
  vector[N] y;
}
parameters {
  real mu;
  real<lower=0> alpha0;
  real<lower=0, upper=1> alpha1;
  real<lower=0, upper=1 - alpha1> beta1;
}
model {
  vector[N] shock = alpha0 + alpha1 * square(y - mu);
  vector[N] h;
  h[1] = square(sigma1);
  for (t in 2 : N) {
    h[t] = fma(beta1, h[t - 1], shock[t - 1]);
  }
  y ~ normal(mu, sqrt(h));
}
