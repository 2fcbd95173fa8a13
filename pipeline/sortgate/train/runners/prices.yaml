# Modal's list prices of 2025 and NVIDIA's dense peaks. Nothing here is fetched, so check the prices against
# Modal's own, and override any under `modal.prices` in params.yaml.
core_usd_per_hour: 0.0472
gib_usd_per_hour: 0.008
gpus:
  T4: {usd_per_hour: 0.59, fp32_tflops: 8.1}
  L4: {usd_per_hour: 0.8, fp32_tflops: 30.3, bf16_tflops: 121}
  A10: {usd_per_hour: 1.1, fp32_tflops: 31.2, bf16_tflops: 125}
  L40S: {usd_per_hour: 1.95, fp32_tflops: 91.6, bf16_tflops: 362}
  A100-40GB: {usd_per_hour: 2.1, fp32_tflops: 19.5, bf16_tflops: 312}
  A100-80GB: {usd_per_hour: 2.5, fp32_tflops: 19.5, bf16_tflops: 312}
  H100: {usd_per_hour: 3.95, fp32_tflops: 67, bf16_tflops: 989}
  H200: {usd_per_hour: 4.54, fp32_tflops: 67, bf16_tflops: 989}
  B200: {usd_per_hour: 6.25, fp32_tflops: 75, bf16_tflops: 2250}
