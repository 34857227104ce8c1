app_name: waa-rl
header: ""
footer: ""
template: |
  waa-rl trains a vision-language agent to operate a desktop, by reinforcement learning.

  Usage: waa-rl [GROUP=OPTION ...] [KEY=VALUE ...]      (in a checkout: python main.py ...)

    waa-rl                                        learn on the embedded desktop, on a CPU
    waa-rl hydra.run.dir=outputs/mine             name the run; the same command resumes it
    waa-rl -m algo=grpo,gigpo seed=1,2,3          a sweep
    waa-rl experiments=miniwob seed=1             learn a public benchmark, in a real browser
    waa-rl hardware=g5_xlarge dry_run=true        check a config and print its plan
    waa-rl hardware=g5_xlarge mode=validate       check a Windows Agent Arena VM end to end
    waa-rl hardware=g5_xlarge backend=verl        train with VAGEN; hardware=cpu rehearses it
    waa-rl hardware=g5_xlarge launch=sky          on a rented GPU; or launch=ssh launch.host=HOST
    waa-rl mode=eval policy.lora_checkpoint=outputs/mine

  Modes (mode=...):
    train      reinforcement learning (the default)
    eval       success for each task, with a confidence interval
    compare    is run B better than run A? compare.runs=[A,B]
    export     write the trained model in hydra.run.dir as merged weights, with a model card
    act        carry out act.instruction="..." on a desktop
    collect    keep the episodes of a teacher or a person, to teach from
    sft        supervised training from an expert, recorded episodes or your demonstrations
    validate   test the VMs and the model, and estimate the hours that the run will take
    tasks      list the tasks and what is known against them; tasks.audit=true tries each
    serve      offer the embedded desktop on loopback as if it were a VM
    report     write report.html for the run or sweep in hydra.run.dir
    dashboard  save a ready view in the wandb project

  Groups:
  $APP_CONFIG_GROUPS
  Common keys:
    trainer.steps, trainer.tasks_per_step, algo.group_size    episodes in a run = their product
    trainer.lr, trainer.eval_episodes, seed
    policy.model, policy.lora_checkpoint                      a hub name or folder; an adapter
    env.task_dir, env.task_ids, env.eval_task_ids             lists are written [a,b]
    env.server_url, env.evaluate_url, env.vms                 where the VMs are
    wandb.mode                                                auto, online, offline or disabled

  Add `--cfg job` to see every key with its value. docs/settings.md explains them all.
