title: galculator
command: galculator
packages: {galculator: bin/galculator}
key_seconds: 0.15  # It drops a key whose button is still drawn as pressed, which lasts 0.1 s.
learn_noise: false
noise:
  settings:
    .config/galculator/galculator.conf:
      noise: [general/remembered_value*]
      defaults:  # of galculator 2.1, which writes them all when it closes
        general/display_bkg_color: '#ffffff'
        general/display_result_font: Sans Bold 26
        general/display_result_color: black
        general/display_stack_font: Sans Bold 11
        general/display_stack_color: black
        general/display_module_font: Sans Bold 8
        general/display_module_active_color: black
        general/display_module_inactive_color: grey
        general/display_module_number: true
        general/display_module_angle: true
        general/display_module_notation: true
        general/display_module_arith: true
        general/display_module_open: true
        general/custom_button_font: false
        general/button_font: Sans 10
        general/button_width: 40
        general/button_height: 25
        general/function_button_group: true
        general/dispctrl_button_group: true
        general/logic_button_group: true
        general/standard_button_group: true
        general/mode: 0
        general/dec_sep: false
        general/dec_sep_length: 3
        general/dec_sep_char: ' '
        general/hex_bits: 32
        general/hex_signed: true
        general/hex_sep: false
        general/hex_sep_length: 4
        general/hex_sep_char: ' '
        general/oct_bits: 32
        general/oct_signed: true
        general/oct_sep: false
        general/oct_sep_length: 3
        general/oct_sep_char: ' '
        general/bin_bits: 16
        general/bin_signed: true
        general/bin_fixed: false
        general/bin_length: 8
        general/bin_sep: false
        general/bin_sep_length: 4
        general/bin_sep_char: ' '
        general/default_number_base: 0
        general/default_angle_base: 1
        general/default_notation_mode: 0
        general/stack_size: 3
        general/remembers_display: false
        general/show_menu_bar: true
        constants/Pi:pi: 3.14159265359
        constants/Euler's Number:e: 2.71828182846
        user functions/abs(x): 'sqrt(x^2)'
        user functions/sign(x): 'x/abs(x)'
        user functions/cot(x): 'cos(x)/sin(x)'
