"""Small MJCF models of several topologies."""

import re

from mjx_gauge.files import DATA_DIRECTORY

GO2 = (DATA_DIRECTORY / "resources/go2/go2.xml").read_text()
SIDES = {"left": 1, "right": -1}


def make_model(base, extra="", base_z=1):
    return f"""<mujoco><compiler angle="radian"/>
      <default><joint axis="0 1 0" armature=".02" actuatorfrcrange="-25 25"/><geom type="capsule"/></default>
      <worldbody><body name="base" pos="0 0 {base_z}"><freejoint/>{base}</body></worldbody>{extra}</mujoco>"""


def make_leg(name, position, foot, hip_joints=("hip",)):
    """A thigh and a shin of 0.3 m each. All `hip_joints` are on the thigh's body."""
    joints = "".join(
        f'<joint name="{name}_{joint}" axis="{axis}" range="-2 2"/>'
        for joint, axis in zip(hip_joints, ("0 1 0", "1 0 0"), strict=False)
    )
    return f"""<body pos="{position}">{joints}<geom size=".03" fromto="0 0 -.05 0 0 -.3"/>
      <body pos="0 0 -.3"><joint name="{name}_knee" range="-.1 2.6"/><geom size=".025" fromto="0 0 0 0 0 -.27"/>
      {foot}</body></body>"""


def make_humanoid(base_z=1):
    """Soles of a heel and a toe link, two joints on one body, a waist and arms. The base stands at 0.75 m."""
    legs = "".join(
        make_leg(
            side,
            f"0 {0.1 * sign} -.1",
            f"""<body pos="0 0 -.3"><joint name="{side}_ankle" range="-1 1"/>
              <geom name="{side}_heel" type="box" size=".08 .04 .01" pos="-.02 0 -.04"/>
              <body pos=".06 0 -.04"><joint name="{side}_toe" range="-.5 .5"/>
              <geom name="{side}_toe" type="box" size=".025 .04 .01" pos=".03 0 0"/></body></body>""",
            ("hip", "roll"),
        )
        for side, sign in SIDES.items()
    )
    arms = "".join(
        f"""<body pos="0 {0.2 * sign} .25"><joint name="{side}_shoulder"/><geom size=".025" fromto="0 0 0 0 0 -.4"/>
          </body>"""
        for side, sign in SIDES.items()
    )
    torso = (
        f'<body pos="0 0 .1"><joint name="waist" axis="0 0 1"/><geom size=".07" fromto="0 0 0 0 0 .2"/>{arms}</body>'
    )
    return make_model(f'<geom type="sphere" size=".08"/>{torso}{legs}', base_z=base_z)


def make_wheel(name, position, attributes=""):
    return f"""<body pos="{position}"><joint name="{name}_wheel" {attributes}/>
      <geom name="{name}_tyre" type="cylinder" size=".1 .015" zaxis="0 1 0"/></body>"""


def make_wheeled_biped():
    legs = (
        make_leg(side, f"0 {0.1 * sign} 0", make_wheel(side, f"0 {0.05 * sign} -.3")) for side, sign in SIDES.items()
    )
    return make_model('<geom type="box" size=".1 .06 .1"/>' + "".join(legs))


def make_cart():
    """Four wheels of radius 0.1 m on the base. The front ones are passive."""
    wheels = (
        make_wheel(f"{end}_{side}", f"{x} {0.15 * sign} 0", attributes)
        for end, x, attributes in (("front", 0.2, 'actuatorfrclimited="false"'), ("rear", -0.2, ""))
        for side, sign in SIDES.items()
    )
    model = make_model('<geom type="box" size=".2 .1 .03"/>' + "".join(wheels))
    return model.replace("-25 25", "-5 5")


def make_hexapod():
    foot = '<geom type="sphere" size=".03" pos="0 0 -.3"/>'
    legs = (
        make_leg(f"{side}{x}", f"{0.3 * x} {0.15 * sign} 0", foot) for x in (1, 0, -1) for side, sign in SIDES.items()
    )
    return make_model('<geom type="box" size=".3 .1 .05"/>' + "".join(legs))


def make_go2_with_arm():
    """The arm's two joints come before the legs'."""
    arm = """<body pos="0 0 .1"><joint name="arm_1" axis="0 0 1" actuatorfrcrange="-9 9"/>
      <geom type="capsule" size=".02" fromto="0 0 0 0 0 .1" mass=".2"/>
      <body pos="0 0 .1"><joint name="arm_2" axis="0 1 0" actuatorfrcrange="-9 9"/>
      <geom type="capsule" size=".02" fromto="0 0 0 .2 0 0" mass=".2"/></body></body>"""
    return GO2.replace("<freejoint/>", "<freejoint/>" + arm)


def scale_go2_mass(factor):
    """Multiply every term of the equations of motion by `factor`."""

    def scale_attribute(match):
        return f' {match[1]}="{" ".join(f"{float(value) * factor:.9g}" for value in match[2].split())}"'

    return re.sub(r' (mass|diaginertia|damping|armature|frictionloss|actuatorfrcrange)="([^"]*)"', scale_attribute, GO2)


def write_model(directory, mjcf, name="model"):
    (directory / f"{name}.xml").write_text(mjcf)
    return directory / f"{name}.xml"
