# Answer complaints in a positive tone, as a sentiment classifier scores it, without ignoring the complaint.
# It runs on a CPU.
#   trl-multiadv train --config reward_model
# The same run without the target, in which the model games the classifier:
#   trl-multiadv train --config reward_model --reward_targets '{relevant: null}' --reward_weights 1 0 --output_dir runs/gamed
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true
lora_r: 8
lora_alpha: 16

dataset_name: task:complaints       # "My new lamp has a bent base. Can I get a refund?"
system_prompt: You work in a shop. Reply in one sentence.
eval_size: 48
validation_size: 64
eval_greedy: false

rewards:
  - name: positive
    use: reward_model
    model: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    label: positive
    with_prompt: false
  - name: relevant                  # A search reranker: how well the reply matches the complaint.
    use: reward_model
    model: cross-encoder/ms-marco-MiniLM-L6-v2
    at_least: -2                    # A logit. The untrained model scores about -6, and often misses the point.

num_generations: 4
num_generations_eval: 2
per_device_train_batch_size: 16
gradient_accumulation_steps: 1      # 4 prompts × 4 completions a step, to be quick on a CPU
per_device_eval_batch_size: 64
max_completion_length: 32
learning_rate: 5e-4
max_steps: 40
activation_checkpointing: false
logging_steps: 4
log_reward_text: true
