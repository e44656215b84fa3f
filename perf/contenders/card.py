"""The model card's transformers recipe: one `generate` call for each case. It yields text, not an expected score."""

import job
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

task = job.read()
tokenizer = AutoTokenizer.from_pretrained(task["judge"])
device = "auto" if torch.cuda.is_available() else "cpu"
model = AutoModelForCausalLM.from_pretrained(task["judge"], dtype=task["dtype"], device_map=device)


def score(cases):
    for case in cases:
        inputs = tokenizer.apply_chat_template(
            job.chat(case)[1:], add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        model.generate(**inputs.to(model.device), max_new_tokens=40)


job.run(score, job.count_embedded_tokens())
